"""DICOM: headers, their grouping into scans, and pixels."""
