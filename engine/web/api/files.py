"""The files of the DAG folder: their import errors, and loading them again."""

from datetime import datetime
from typing import Annotated

from fastapi import Depends
from msgspec import Struct

from ...model.errors import AirflowNotFoundException
from ...model.instants import to_datetime
from ...model.query import Query, select
from ...model.summaries import BrokenFile, file_token
from ..caller import Who
from .listing import Listing, equal, patterns
from .routing import Id, Routes
from .versions import BUNDLE

routes = Routes("DAGs")


class FileError(Struct):
    import_error_id: int
    timestamp: datetime
    filename: str
    stack_trace: str
    bundle_name: str = BUNDLE


class FileErrors(Struct):
    import_errors: list[FileError]
    total_entries: int


ERRORS = Listing(
    "id=import_error_id import_error_id timestamp filename",
    patterns("filename") | {"filename": equal("filename")},
)


@routes("GET", "/importErrors")
async def get_import_errors(who: Who, query: Annotated[Query[str], Depends(ERRORS)]) -> FileErrors:
    return FileErrors(*select(map(_file_error, await who.services.directory.broken_files()), query))


@routes("GET", "/importErrors/{import_error_id}")
async def get_import_error(who: Who, import_error_id: Id) -> FileError:
    for error in map(_file_error, await who.services.directory.broken_files()):
        if error.import_error_id == import_error_id:
            return error
    raise AirflowNotFoundException(f"No file that fails to load has the import_error_id {import_error_id}.")


@routes("PUT", "/parseDagFile/{file_token}", 201)
async def reparse_dag_file(who: Who, file_token: str) -> None:
    """Load a file again. It has been loaded when this answers."""
    await who.do(who.services.directory.reload_file, file_token)


def _file_error(file: BrokenFile) -> FileError:
    error_id = int(file_token(file.path)[:7], 16)
    return FileError(error_id, to_datetime(file.at), file.relative_path, file.error)
