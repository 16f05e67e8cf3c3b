"""Inter-rater agreement."""
