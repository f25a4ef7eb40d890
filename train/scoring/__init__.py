"""Metrics, confidence intervals and plots."""
