"""A setting that has no effect is an error, since whoever wrote it expects one."""

from collections.abc import Collection

from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings


def _refuse_own_keys(settings: Settings, supplied: Collection[str]) -> None:
    for key, reason in settings.inert_keys(supplied).items():
        default = type(settings).model_fields[key].get_default(call_default_factory=True)
        if key in settings.model_fields_set and getattr(settings, key) != default:
            raise InputError(f"has no effect {reason}.", key)


def _parts(settings: object) -> list[tuple[tuple[str | int, ...], object]]:
    """What settings hold, each after the keys under which it is written."""
    if isinstance(settings, Settings | dict):
        return [((key,), part) for key, part in dict(settings).items()]
    if not isinstance(settings, list):
        return []
    if len(settings) == 1:  # which the user may have written without brackets
        return [((), settings[0])]
    return [((place,), part) for place, part in enumerate(settings)]


def refuse_inert_keys(settings: object, supplied: Collection[str] = ()) -> None:
    """Refuse the first key, at any depth, that has no effect although it was changed from its default.

    This is a step of starting a study or an agent, and not of validation, so that whatever was stored still opens.

    Parameters
    ----------
    settings : Settings, or a list or mapping of them
    supplied : collection of str
        Keys that the scenario gives to each agent that leaves them out.
    """
    if isinstance(settings, Settings):
        _refuse_own_keys(settings, supplied)
    for keys, part in _parts(settings):
        if isinstance(part, Settings | dict | list):
            with under(*keys):
                refuse_inert_keys(part, supplied)
