"""From a store's address to its files."""

import os

from ctprep.errors import StoreError
from ctprep.store.files import Files, LocalFiles
from ctprep.support.extras import require

Location = str | os.PathLike[str]


def files_at(location: Location) -> Files:
    location = os.fspath(location)
    if location.startswith("s3://"):
        require("s3", "boto3")
        from ctprep.store.s3 import S3Files

        return S3Files(location)
    if "://" in location or location.startswith("s3:/"):
        raise StoreError("a store is a folder, or s3://BUCKET/NAME.zarr given as text")
    return LocalFiles(location)
