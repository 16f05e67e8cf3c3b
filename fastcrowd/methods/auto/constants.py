"""The numbers that `Auto` does not estimate. docs/auto.md shows where each enters."""

# The model.
ITERATION_COUNT = 11
MAX_CANDIDATES = 8  # The most voted classes of an item that are scored.
ROW_PSEUDOCOUNT = 20.0  # Shrinks a row of a confusion matrix towards the worker's accuracy.
ACCURACY_PSEUDOCOUNT = 6.0  # Shrinks a worker's accuracy towards the crowd's.
INITIAL_ACCURACY = 0.8  # The crowd's, before any two votes are compared.
SPECIALIZATION_SCALE = 5.0  # The chi-square at which a worker's class proportions count half.
ERROR_CONCENTRATION = 25.0  # Of the Dirichlet from which the wrong labels of an item are drawn.

# The model's weight beside the vote proportions.
MAX_MODEL_WEIGHT = 0.8
HALF_WEIGHT_VOTES = 300.0  # The votes in each class that halve it.

# The correction by gold.
SLOPE_VARIANCE = 0.3
WORKER_VARIANCES = 0.3, 3.0, 18.0  # Of the sum of the weights of an item's workers.
BY_CLASS_PRIOR = 0.2  # That gold was drawn by its class.
ERROR_PRIOR = 0.05  # That it is unrelated to the votes, and that it holds only corrections.
AGREEMENT_PRIORS = (2, 1), (1, 30)  # Betas of its agreement with the labels: usual, corrections.
MAX_GOLD_ITEMS = 2_000
