name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: .ci/run

  tests:
    name: ${{ matrix.os }}, ${{ matrix.resolution }} versions
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-latest, resolution: highest }
          - { os: windows-latest, resolution: highest }
          - { os: ubuntu-latest, resolution: lowest-direct }
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install uv
      # Install the runtime dependencies at this resolution, then compatible test tools.
      - run: uv pip install --system --resolution ${{ matrix.resolution }} -e ".[plot,xlsx,dask]"
      - run: uv pip install --system -e ".[test]"
      - run: pytest --quiet --numprocesses auto --dist loadfile
