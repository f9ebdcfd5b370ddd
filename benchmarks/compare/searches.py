"""The cases of the suites that time `nearest`, and `cdist` without its backward."""

from .cases import Case


def _case(name: str, op: str, n: int, m: int, d: int, **attrs: int | str) -> Case:
    size = f"{n} x {m}" + (f", k = {attrs['k']}" if "k" in attrs else "")
    return Case(name, size, "float32", op, ((n, d), (m, d)), attrs)


def _in_3d(form: str, points: int, k: int = 1) -> Case:
    return _case(f"3-D {form}", "tree search", points, points, 3, k=k, form=form)


def beside_peers() -> list[Case]:
    return [
        *(
            _in_3d(form, points, k)
            for form in ("volume", "surface")
            for points, k in ((3000, 1), (3000, 64), (100_000, 1), (100_000, 16), (1_000_000, 1))
        ),
        *(
            _case(f"wide, d = {d}", "wide search", n, m, d, k=10)
            for d, m in ((64, 100_000), (256, 10_000), (768, 50_000))
            for n in (1, 10, 100, 1000)
        ),
        _case("wide, d = 256", "wide search", 100, 100_000, 256, k=100),
        *(_case(f"cdist, d = {d}", "cdist", 2048, 2048, d) for d in (64, 128, 256, 768)),
    ]


def on_any_cloud() -> list[Case]:
    return [
        *(_case(f"cdist, d = {d}", "cdist", 1024, 1024, d) for d in (3, 256)),
        *(
            _case(f"nearest, d = {d}", "wide search", n, 20_000, d, k=k)
            for n, d in ((100, 3), (20_000, 3), (300, 128))
            for k in (1, 64)
        ),
    ]


def growing() -> list[Case]:
    return [
        _case(f"nearest, a 3-D {form}", "tree search", 100_000, 100_000, 3, k=1, form=form)
        for form in ("volume", "surface")
    ]
