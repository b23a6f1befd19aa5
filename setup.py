"""Ships configs/ inside the package. All else is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

SHIPPED = "maskrcnn_benchmark.configs"

setup(
    packages=[
        *find_packages(include=["maskrcnn_benchmark*"]),
        SHIPPED,
        *(f"{SHIPPED}.{folder}" for folder in find_namespace_packages("configs")),
    ],
    package_dir={SHIPPED: "configs"},
    package_data={"": ["*.yaml", "py.typed"]},
)
