"""Where to buy more votes, from whom, and what they would gain."""
