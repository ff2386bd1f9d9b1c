"""Stored compiler output, and the stored public interface. `make goldens` refreshes both."""

from pathlib import Path

FOLDER = Path(__file__).parent
