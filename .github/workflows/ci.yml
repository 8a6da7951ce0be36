name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # The runner comes with Chrome. Ubuntu's chromium is a snap, which cannot open the tests' files.
      WARPLAYERS_TEST_CHROMIUM: /usr/bin/google-chrome
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", jax: "jax==0.10.*" }
          - { python: "3.12", jax: "jax==0.11.*" }
          - { python: "3.13", jax: "jax" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: |
          echo "${{ matrix.jax }}" > "$RUNNER_TEMP/constraints.txt"
          PIP_CONSTRAINT="$RUNNER_TEMP/constraints.txt" .ci/run
