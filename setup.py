"""For tools that build with `python setup.py`. The metadata is in pyproject.toml."""

from setuptools import setup

setup()
