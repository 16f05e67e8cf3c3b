"""Class proportions, mean ratings, and their differences between groups."""
