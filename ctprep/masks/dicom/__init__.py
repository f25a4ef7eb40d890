"""Masks from the RTSTRUCT and DICOM SEG files among the sources."""

from ctprep.masks.dicom.finding import find_rois

__all__ = ["find_rois"]
