"""Find and import a user's module, and say where it failed."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from tstm.core.errors import UserError

_NOT_THE_USERS = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]


def is_own(path: Path) -> bool:
    """Whether a file is the user's own, and not part of Python, a library or tstm."""
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not any(map(path.is_relative_to, _NOT_THE_USERS))


def locate(module: str) -> Path | None:
    """The file that `import_own` would run for this module. Nothing is imported."""
    if loaded := getattr(sys.modules.get(module), "__file__", None):
        return Path(loaded)
    top, *rest = module.split(".")
    if not all(map(str.isidentifier, (top, *rest))):
        return None
    places = [Path.cwd() / top]
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            if spec.has_location and spec.origin and not rest:
                return Path(spec.origin)
            places = [Path(folder) for folder in spec.submodule_search_locations or ()]
    stems = [place.joinpath(*rest) for place in places]
    files = (Path(f"{stem}{ending}") for stem in stems for ending in ("/__init__.py", ".py"))
    return next(filter(Path.is_file, files), None)


def import_own(module: str, subject: str) -> ModuleType:
    """Also from the working folder, which an installed command does not search by itself."""
    top = module.partition(".")[0]
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise UserError(
            f"{subject} cannot be loaded: '{module}' is no module name. For the file "
            "folder/my_code.py, write folder.my_code before the colon."
        )
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        here = Path.cwd()
        if (here / f"{top}.py").exists() or (here / top).is_dir():
            sys.path.append(str(here))
    with guarded(f"Importing {module}"):
        try:
            return importlib.import_module(module)
        except ImportError as error:
            raise MissingModule(
                f"{subject} needs the module {module}, which cannot be imported ({error}). "
                "Install what is missing, or run from the folder that holds it."
            ) from error


class MissingModule(UserError):
    pass


@contextmanager
def guarded(subject: str, contract: str = "") -> Iterator[None]:
    """Around a user's code, so that its failure is not taken for one of tstm's, or for success.

    `contract` is the advice for a call that failed outside that code, as a wrong signature does.
    """
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if f.filename[:1] != "<" and is_own(Path(f.filename))]
        place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}".rstrip(":. ")
        if isinstance(error, SystemExit):
            cause = f"it called exit({error.code!r})"
        broken = isinstance(error, TypeError | ValueError) and (not own or "unpack" in cause)
        fix = contract if contract and broken else "Mend that, and repeat the command."
        raise UserError(f"{subject} failed{place}: {cause}. {fix}") from error
