"""Ships configs/ and the ready model inside the package. All else is in pyproject.toml."""

from setuptools import find_packages, setup

SHIPPED = "maskrcnn_benchmark.configs"

setup(
    packages=[*find_packages(include=["maskrcnn_benchmark*"]), SHIPPED],
    package_dir={SHIPPED: "configs"},
    package_data={
        "": ["*.yaml", "*.html", "*.js", "*.css", "py.typed"],
        SHIPPED: ["**/*.yaml"],
        "maskrcnn_benchmark": ["ready_model/*"],
    },
    include_package_data=False,
)
