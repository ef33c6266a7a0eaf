"""The part of the estimators' docstrings that they share."""

PARAMETERS = """
    A parameter that is None or "auto" is left to each recipe. One that you set holds for all of them.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence
        The width of each hidden layer. With it, there is just one recipe.
    effort : "quick", "standard" or "thorough"
        How many recipes are tried, and for how long. `recipes_` lists them.
    activation, solver, batch_size, learning_rate_init, shuffle, momentum, nesterovs_momentum, beta_1,
    beta_2, epsilon, validation_fraction, random_state, warm_start
        As in scikit-learn's MLP. `solver` is "adam" or "sgd". `activation` may also be "gelu",
        "silu", "elu" or "selu". `validation_fraction` applies when `n_networks` is 1.
    dropout : float, sequence or "auto"
        The rate after each hidden layer. "auto" tries several on held-out rows; see `dropout_`.
    input_dropout : float
        The rate on the encoded input.
    dropout_kind : "standard", "node", "gaussian", "alpha", "concrete" or "dropconnect"
    min_keep : int or "auto"
        The fewest units that survive in a layer. "auto" protects those that are narrow.
    n_networks : int
        The networks of each recipe. Each holds out its own share of the rows.
    cv : splitter, int or iterable of (train, test) indices
        Your own splits. Each recipe has one network for each.
    reading : dict
        Your say on how a table is read: "decimal", "dates", "missing", "keep", "category" and "drop".
    max_iter : int or "auto"
        The most epochs. "auto" gives a small table more.
    learning_rate : "cosine" or "constant"
    weight_decay : float
        AdamW's decay. `alpha` above 0 replaces it by scikit-learn's L2 penalty.
    column_decay : float
        In `fit` on a dense table of 25 or more columns, how fast the weights of little-used columns shrink.
    early_stopping : bool
        End each network on the weights of its best epoch, `n_iter_no_change` epochs after it.
    scoring : str or callable
        The metric that stopping watches: "loss", or a scikit-learn scorer.
    n_jobs : int or None
        Threads. None takes `thinned.get_num_threads()`. Results do not depend on it.
    verbose : None, bool or callable
        None draws a bar on a terminal during a long fit. False is silent, and True prints each epoch.
        A function is told the share of the fit that is done.
"""
