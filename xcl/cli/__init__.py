"""The `xcl` command."""

from .program import main as main
