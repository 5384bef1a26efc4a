# The hooks use the active environment: `pip install --group lint`, then `pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: ruff check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: cython-lint
        name: cython-lint
        entry: cython-lint
        language: system
        types: [cython]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(cfrl|cython_ext|gym_noisygrid)/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: lint-imports --no-cache
        language: system
        files: ^(cfrl|cython_ext|gym_noisygrid)/
        pass_filenames: false
