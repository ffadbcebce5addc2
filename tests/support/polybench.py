"""What each PolyBench kernel computes, said another way in NumPy. Each takes copies of the inputs, by name."""

import functools

import numpy as np
from numpy.linalg import cholesky, inv, qr, solve


def lower(new, old):
    return np.tril(new) + np.triu(old, 1)


def gemver(alpha, beta, a, u1, v1, u2, v2, w, x, y, z):
    a += np.outer(u1, v1) + np.outer(u2, v2)
    x += beta * a.T @ y + z
    return {"a": a, "x": x, "w": w + alpha * a @ x}


def durbin(r):
    distance = abs(np.subtract.outer(range(len(r)), range(len(r))))
    return {"y": solve(np.append(1, r)[distance], -r)}


def gramschmidt(a):
    q, r = qr(a)
    signs = np.sign(np.diag(r))
    return {"q": q * signs, "r": r * signs[:, None]}


def lu(a):
    """For a positive definite matrix, from its Cholesky factor."""
    root = cholesky(a)
    return np.tril(root / np.diag(root), -1) + (root * np.diag(root)).T


def deriche(alpha, image):
    """By the filter's impulse response."""
    e = np.exp(-alpha)

    def along(n):
        distance = abs(np.subtract.outer(range(n), range(n)))
        return (1 - e) ** 2 / (1 + 2 * alpha * e - e * e) * (1 + alpha * distance) * e**distance

    return {"smooth": along(image.shape[0]) @ image @ along(image.shape[1])}


def floyd_warshall(path):
    for _ in path:
        path = np.minimum(path, (path[:, :, None] + path).min(1))
    return {"path": path}


def nussinov(base):
    @functools.cache
    def best(i, j):
        partners = (k for k in range(i, j - 1) if base[k] + base[j] == 3)
        return max([best(i, j - 1), *(best(i, k - 1) + 1 + best(k + 1, j - 1) for k in partners)]) if i < j else 0

    return {"pairs": np.array([[best(i, j) for j in range(len(base))] for i in range(len(base))])}


def adi(steps, u):
    n = len(u)
    second_difference = np.eye(n, k=-1) - 2 * np.eye(n) + np.eye(n, k=1)
    second_difference[[0, -1]] = 0

    def half_step(target, source, implicit, explicit):
        """Implicit down the columns."""
        known = source + explicit / 2 * source @ second_difference.T
        known[[0, -1]] = 1
        target[:, 1:-1] = (inv(np.eye(n) - implicit / 2 * second_difference) @ known)[:, 1:-1]

    v = np.zeros_like(u)
    for _ in range(steps):
        half_step(v, u, 2 * n * n / steps, n * n / steps)
        half_step(u.T, v.T, n * n / steps, 2 * n * n / steps)
    return {"u": u}


def fdtd_2d(source, ex, ey, hz):
    for drive in source:
        ey[0] = drive
        ey[1:] -= 0.5 * np.diff(hz, axis=0)
        ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
        hz[:-1, :-1] -= 0.7 * (np.diff(ex, axis=1)[:-1] + np.diff(ey, axis=0)[:, :-1])
    return {"ex": ex, "ey": ey, "hz": hz}


def diffusion(rate, steps, a, b):
    inside = (slice(1, -1),) * a.ndim
    for source, target in [(a, b), (b, a)] * int(steps):
        laplacian = sum(np.roll(source, shift, axis) - source for axis in range(a.ndim) for shift in (-1, 1))
        target[inside] = (source + rate * laplacian)[inside]
    return {"a": a, "b": b}


def seidel_2d(steps, a):
    for _, i, j in np.ndindex(int(steps), len(a) - 2, len(a) - 2):
        a[i + 1, j + 1] = a[i : i + 3, j : j + 3].mean()
    return {"a": a}


DEFINITIONS = {
    "correlation": lambda data: {"r": np.corrcoef(data.T)},
    "covariance": lambda data: {"c": np.cov(data.T)},
    "gemm": lambda alpha, beta, a, b, c: {"c": alpha * a @ b + beta * c},
    "gemver": gemver,
    "gesummv": lambda alpha, beta, a, b, x: {"y": (alpha * a + beta * b) @ x},
    "symm": lambda alpha, beta, a, b, c: {"c": alpha * lower(a, a.T) @ b + beta * c},
    "syr2k": lambda alpha, beta, a, b, c: {"c": lower(alpha * (a @ b.T + b @ a.T) + beta * c, c)},
    "syrk": lambda alpha, beta, a, c: {"c": lower(alpha * a @ a.T + beta * c, c)},
    "trmm": lambda alpha, a, b: {"b": alpha * (np.tril(a, -1).T @ b + b)},
    "2mm": lambda alpha, beta, a, b, c, d: {"d": alpha * a @ b @ c + beta * d},
    "3mm": lambda a, b, c, d: {"g": a @ b @ c @ d},
    "atax": lambda a, x: {"y": a.T @ a @ x},
    "bicg": lambda a, p, r: {"q": a @ p, "s": a.T @ r},
    "doitgen": lambda a, c: {"a": a @ c},
    "mvt": lambda a, y1, y2, x1, x2: {"x1": x1 + a @ y1, "x2": x2 + a.T @ y2},
    "cholesky": lambda a: {"a": lower(cholesky(a), a)},
    "durbin": durbin,
    "gramschmidt": gramschmidt,
    "lu": lambda a: {"a": lu(a)},
    "ludcmp": lambda a, b: {"a": lu(a), "x": solve(a, b)},
    "trisolv": lambda a, b: {"x": solve(np.tril(a), b)},
    "deriche": deriche,
    "floyd_warshall": floyd_warshall,
    "nussinov": nussinov,
    "adi": adi,
    "fdtd_2d": fdtd_2d,
    "heat_3d": functools.partial(diffusion, 0.125),
    "jacobi_1d": functools.partial(diffusion, 1 / 3),
    "jacobi_2d": functools.partial(diffusion, 0.2),
    "seidel_2d": seidel_2d,
}
