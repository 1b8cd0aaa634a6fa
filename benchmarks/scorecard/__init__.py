"""Scores Verify, and three fixed tolerances, on correct outputs and planted faults. See docs/scorecard.md."""
