"""A setting that has no effect is an error, since whoever wrote it expects one."""

from collections.abc import Collection

from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import Settings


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
        for key, reason in settings.inert_keys(supplied).items():
            default = type(settings).model_fields[key].get_default(call_default_factory=True)
            if key in settings.model_fields_set and getattr(settings, key) != default:
                raise InputError(f"has no effect {reason}.", key)
        parts = dict(settings)
    elif isinstance(settings, dict):
        parts = settings
    elif isinstance(settings, list) and len(settings) == 1:  # which the user may have written without brackets
        return refuse_inert_keys(settings[0], supplied)
    elif isinstance(settings, list):
        parts = dict(enumerate(settings))  # type: ignore[arg-type]
    else:
        return None
    for key, part in parts.items():
        if isinstance(part, Settings | dict | list):
            with under(key):
                refuse_inert_keys(part, supplied)
    return None
