name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    # Debian 12 with Docker and micromamba, and the test data at the path that the variable DLM_TEST_DATA names.
    runs-on: [self-hosted, linux]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.9
            3.10
            3.13
            3.11
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
        env:
          DLM_TEST_DATA: ${{ vars.DLM_TEST_DATA }}
