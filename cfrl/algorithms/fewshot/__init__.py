"""Few-shot federated planning: draw all the samples first, then agree on their pooled solution.

Agent i tallies its samples into mean rewards r̂_i and transition frequencies P̂_i. The goal is the table that
pooling every sample would give, the fixed point of Q = mean_i(r̂_i + γ P̂_i max Q), though no model is sent.
Each state and each pair has one owner among the agents.

    VALUES       Owners solve their own model and send V for their states. Together these are V̄.
    CENTRES      All compute y_i = r̂_i + γ P̂_i V̄. For their pairs, owners send y_i and its standard error.
    OFFSETS      All send y_i minus that centre, in units of that error. The mean gives ȳ.
    CORRECTIONS  Owners solve Q = ȳ + γ P̂_i (max Q − V̄), and send Q − ȳ for their pairs.

The error left is of second order, (P̂_i − mean P̂)(max Q − V̄). A further correction repeats the last three
exchanges from V̄ = max Q, and sends only what has changed. In a run with several, the values and each
correction come from one agent in turn, not from the owners. docs/formats.md has the messages.
"""
