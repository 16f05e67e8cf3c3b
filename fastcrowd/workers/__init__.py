"""How well each worker did, judged from the labels of any method."""
