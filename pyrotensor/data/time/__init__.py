"""Calendars, clocks and seasons."""
