"""One set of spans from several workers' entities or highlights.

The input is read into a `SpanJob`. Its distinct spans are the `Candidates`, and `fit_model` gives
each a probability. A `SpanResult` holds the selected ones.
"""
