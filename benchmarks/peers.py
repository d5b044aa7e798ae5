"""Two strong rivals. Each takes the data and a grid, and gives the curve with its standard errors, if it has any."""

import numpy as np

BLOCK_ROWS, BLOCKS, STEPS = 600, 2, 40  # for the Gaussian process's marginal likelihood


def _columns(data):
    return data.drop(columns=["y", "t", "cluster"], errors="ignore").to_numpy(float)


def gaussian_process(data, grid):
    """Exact, with the kernel a k(t) k(x) + b k(x) + c k(t), and a length for each variable."""
    import torch

    def standard(values, like):
        return torch.tensor((values - like.mean(axis=0)) / like.std(axis=0))

    columns, dose, outcome = _columns(data), data[["t"]].to_numpy(float), data.y.to_numpy(float)
    x, t, y, at = (
        standard(columns, columns),
        standard(dose, dose),
        standard(outcome, outcome),
        standard(grid[:, None], dose),
    )
    start = np.r_[np.log([0.3, 0.5, 0.3, 0.3, 1.5]), np.full(x.shape[1], np.log(x.shape[1]) / 2 + 0.3)]
    logs = torch.tensor(start, requires_grad=True)

    def kernel(first, second, lengths):
        first, second = first / lengths, second / lengths
        return torch.exp(first @ second.T - (first**2).sum(1)[:, None] / 2 - (second**2).sum(1) / 2)

    def parts(rows):
        a, b, c, noise, length = logs[:5].exp()
        of_x, of_t = kernel(x[rows], x[rows], logs[5:].exp()), kernel(t[rows], t[rows], length)
        return of_x, torch.linalg.cholesky(of_x * (a * of_t + b) + c * of_t + (noise + 1e-4) * torch.eye(len(of_x)))

    def loss():
        optimiser.zero_grad()
        total = 0.02 * ((logs - torch.tensor(start)) ** 2).sum()
        for rows in np.array_split(np.random.default_rng(0).permutation(len(y))[: BLOCK_ROWS * BLOCKS], BLOCKS):
            factor = parts(rows)[1]
            whitened = torch.linalg.solve_triangular(factor, y[rows, None], upper=False)
            total = total + (whitened**2).sum() / 2 + factor.diagonal().log().sum()
        total.backward()
        return total

    optimiser = torch.optim.LBFGS([logs], max_iter=STEPS, tolerance_change=0.02, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    with torch.no_grad():
        (of_x, factor), (a, b, c, _, length) = parts(slice(None)), logs[:5].exp()
        of_t = kernel(t, at, length)
        cross = torch.linalg.solve_triangular(factor, of_x.mean(1)[:, None] * (a * of_t + b) + c * of_t, upper=False)
        whitened = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
        # The posterior variance of the sample's mean curve, and that of the sample itself.
        variance = of_x.mean() * (a + b) + c - (cross**2).sum(0)
        weights = torch.linalg.solve_triangular(factor.T, whitened, upper=True)
        variance += (of_x @ (weights * (a * of_t + b))).var(0) / len(y)
    return outcome.mean() + outcome.std() * (cross.T @ whitened)[:, 0].numpy(), outcome.std() * variance.sqrt().numpy()


def xgboost(data, grid, threads=1):
    """Depth 4, rate 0.1, stopped early on a fifth of the rows, and averaged over the sample."""
    from xgboost import XGBRegressor

    inputs, held = np.c_[data.t, _columns(data)], np.arange(len(data)) % 5 == 0
    model = XGBRegressor(n_estimators=1000, max_depth=4, learning_rate=0.1, early_stopping_rounds=20, n_jobs=threads)
    model.fit(inputs[~held], data.y[~held], eval_set=[(inputs[held], data.y[held])], verbose=False)

    def mean(dose):
        inputs[:, 0] = dose
        return model.predict(inputs).mean()

    return np.array([mean(dose) for dose in grid]), None


PEERS = {"gaussian_process": gaussian_process, "xgboost": xgboost}
