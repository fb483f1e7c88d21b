"""The reliability report: its tables, its verdict, its pictures and its page."""

from calibration.report.report import Report

__all__ = ["Report"]
