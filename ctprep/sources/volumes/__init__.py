"""Volume files: NIfTI, MetaImage and NRRD. Each format describes its header for one reader."""
