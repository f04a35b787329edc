"""Turns any failure into a LabError, which says whose fault it is."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nxlab.errors import Fault, LabError
from nxlab.store.artifacts import disk_full
from nxlab.store.database import UNAVAILABLE, StatementError, cause, is_disk_full

_log = logging.getLogger(__name__)


def as_lab_error(error: Exception) -> LabError:
    if isinstance(error, LabError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(str(error.strerror))
    if isinstance(error, UNAVAILABLE):
        why = cause(error)
        if is_disk_full(error):
            return disk_full(why)
        return LabError(Fault.LAB, "database-away", f"The lab's database is not available: {why}. Try again.")
    _log.error("Unexpected failure", exc_info=error)
    if isinstance(error, StatementError):
        message = (
            f"The lab's database refused a statement: {cause(error)}. Restore a backup if it is damaged."
        )
        return LabError(Fault.LAB, "database-error", message)
    message = f"nxlab itself failed ({type(error).__name__}: {error}). The coordinator's log has the details."
    return LabError(Fault.LAB, "internal", message)


@contextmanager
def owned() -> Iterator[None]:
    """Lets only LabErrors out, and a lost database, for which the whole step is tried again."""
    try:
        yield
    except (LabError, *UNAVAILABLE):
        raise
    except Exception as error:
        raise as_lab_error(error) from error
