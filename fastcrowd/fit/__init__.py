"""The pipeline: `Votes` → `FitPlan` → class and score estimates → `Result`."""
