# Copy this to .github/workflows/, and set the repository variable REDOUBLE_RELEASE to the download URL of a release,
# such as https://github.com/OWNER/redouble/releases/download/TAG
name: tests
on: [push, pull_request]

env:
  ARCHIVE: ${{ vars.REDOUBLE_RELEASE }}/redouble-linux-x64.tar.gz

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: curl -fsSL "$ARCHIVE" | sudo tar -xz -C /usr/local/bin ./redouble
      - run: redouble run -- make test

  hunt:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - run: curl -fsSL "$ARCHIVE" | sudo tar -xz -C /usr/local/bin ./redouble
      # Install the workers' dependencies here. `redouble init` writes the plan.
      - run: redouble hunt redouble.toml --runs 400 --shard ${{ matrix.shard }}/4 --junit report.xml --timelines
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: findings-${{ matrix.shard }}
          path: |
            report.xml
            redouble-traces/
