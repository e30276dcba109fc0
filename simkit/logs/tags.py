"""The loops of an export, found by the names of its tags."""

import re
from collections.abc import Iterable, Sequence

from simkit.logs.units import PERCENT, is_percent

Roles = dict[str, str]  # a loop's names, by `pv`, `sp`, `mode` and `op`

# The output comes last, since `.CV` is also the field that holds the value of any other.
ENDINGS = {
    "pv": "pv|meas|measurement",
    "sp": "sp|sv|spt|set ?point",
    "mode": "mode|md",
    "op": "op|mv|out|output|co|cv|cveu",
}
_SEPARATOR = r"[._:/|\\ -]+"
_FIELD = r"(?:\.(?:f_|a_)?cv|[._ ]value|\.actual)?\s*(?:[(\[][^()\[\]]*[)\]]|%)?"  # of the tag, and a unit
_INSTRUMENT = r"(.*?[A-Z])(?:(?P<pv>I?T|I)|(?P<op>C?V))([-_ ]?\d\w*)"  # ISA 5.1: FT_211 and FV_211 are one loop
_BLOCK = r"(.*[A-Z]C[-_ ]?\d+[A-Z]?)[./][A-Z_]+\d?"  # FIC101.DACA and FIC101.PIDA are parts of one module
# After a point, or after a controller's tag. `PWM01_out` is any output, and `TC01_mV` is in millivolts.
_CONTROLLER = rf".*[A-Z]C[-_ ]?\d{{2,}}[\w/]*?(?:{_SEPARATOR})?"
_IN_PERCENT = rf"(?:.+\.|{_CONTROLLER})(?:op|(?!(?-i:mV))mv|out){_FIELD}"


def tag_and_role(name: str) -> tuple[str, str] | None:
    """The tag is empty for a bare ending, such as `PV`."""
    name = name.strip()
    for role, endings in ENDINGS.items():
        after_separator = rf"(?:(.+?){_SEPARATOR})?(?:{endings}){_FIELD}"
        after_number = rf"(.*\d[A-Z]??)(?:{endings}){_FIELD}"
        for pattern in (after_separator, after_number):
            if found := re.fullmatch(pattern, name, re.IGNORECASE):
                return found[1] or "", role
    if found := re.fullmatch(_INSTRUMENT, name, re.IGNORECASE):
        return f"{found[1]}C{found[4]}", "pv" if found["pv"] else "op"
    return None


def _with_blocks_joined(by_tag: dict[str, Roles]) -> dict[str, Roles]:
    """A module's blocks become one loop, unless one of them is a whole loop by itself."""
    blocks_of: dict[str, list[str]] = {}
    for tag in by_tag:
        if found := re.fullmatch(_BLOCK, tag, re.IGNORECASE):
            blocks_of.setdefault(found[1], []).append(tag)
    joined = dict(by_tag)
    for module, blocks in blocks_of.items():
        blocks = [module, *blocks] if module in by_tag else blocks
        if len(blocks) < 2 or any({"pv", "op"} <= by_tag[tag].keys() for tag in blocks):
            continue
        roles: Roles = {}
        for tag in sorted(blocks, key=lambda tag: len(by_tag[tag])):  # so the controller's own names prevail
            roles |= joined.pop(tag)
        joined[module] = roles
    return joined


def _is_surely_output(name: str) -> bool:
    """Beside an `OP` or an `MV`, a `CV` is the controlled variable, and not the output."""
    return bool(re.fullmatch(rf".*(?:op|mv|out|output){_FIELD}", name.strip(), re.IGNORECASE))


def roles_by_tag(names: Iterable[str]) -> dict[str, Roles]:
    """Each tag that these names have, whether or not it is a whole loop. Letter case does not tell tags apart."""
    by_tag: dict[str, Roles] = {}
    spellings: dict[str, str] = {}
    for name in names:
        if found := tag_and_role(name):
            tag, role = found
            tag = spellings.setdefault(tag.casefold(), tag)
            roles = by_tag.setdefault(tag, {})
            if role not in roles or (_is_surely_output(name) and not _is_surely_output(roles[role])):
                roles[role] = name
    return _with_blocks_joined(by_tag)


def mode_of(name: str, names: Sequence[str]) -> str | None:
    """The name that holds the mode of this signal's loop: one with the same tag, or else a bare `mode`."""
    by_tag = roles_by_tag(names)
    for roles in by_tag.values():
        if name in roles.values() and roles.get("mode", name) != name:
            return roles["mode"]
    stem = re.sub(rf"{_SEPARATOR}[^._:/|\\ -]*$", "", name)
    for tag in (name, stem, ""):
        mode = by_tag.get(tag, {}).get("mode", name)
        if mode != name:
            return mode
    return None


def output_range_of(name: str, unit: str | None) -> tuple[float, float] | None:
    """The scale of a controller's output, if its unit or the ending of its tag says that it is in per cent."""
    if unit is not None:
        return PERCENT if is_percent(unit) else None
    return PERCENT if re.fullmatch(_IN_PERCENT, name.strip(), re.IGNORECASE) else None
