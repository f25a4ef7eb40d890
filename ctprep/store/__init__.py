"""The Zarr layout, and the only code that knows it. docs/store.md describes the format."""
