"""Optional dependencies."""

from importlib.util import find_spec

from ctprep.errors import CtprepError


def require(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise CtprepError(
            f"this needs {', '.join(missing)}. In ctprep's folder, run: pip install '.[{extra}]'"
        )
