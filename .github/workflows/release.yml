# Pushing a tag such as v0.2.0 builds every package and attaches it to a GitHub release.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # An entry with a platform also supplies the executable of the npm and Composer packages.
        # On Linux that is the static one, which runs on any distribution.
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, flags: --zig --compatibility manylinux2014 }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, flags: --zig --compatibility manylinux2014 }
          - runner: ubuntu-24.04
            target: x86_64-unknown-linux-musl
            flags: --zig --compatibility musllinux_1_2
            platform: linux-x64
          - runner: ubuntu-24.04-arm
            target: aarch64-unknown-linux-musl
            flags: --zig --compatibility musllinux_1_2
            platform: linux-arm64
          - { runner: macos-15-intel, target: x86_64-apple-darwin, platform: darwin-x64 }
          - { runner: macos-15, target: aarch64-apple-darwin, platform: darwin-arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal --target "$TARGET" && rustup default 1.95
      - run: pip install 'maturin>=1.9,<2' ziglang==0.15.2
      - run: maturin build --release --locked --target "$TARGET" --out dist ${{ matrix.flags }}
      - name: Test the executable in the wheel
        run: |
          unzip -j dist/*.whl '*/scripts/redouble' -d bin
          bin/redouble sim ledger --runs 20
          bin/redouble bench --jobs 100 --workers 2
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
      - uses: actions/upload-artifact@v4
        if: matrix.platform
        with:
          name: ${{ matrix.platform }}
          path: bin/redouble

  package:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
      - run: mkdir .tools && cp tests/interop/package.json .tools/ && npm install --ignore-scripts --prefix .tools
      - name: Build the packages
        run: |
          scripts/with-tools scripts/build-packages.py dist \
            --base-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" \
            linux-x64=artifacts/linux-x64/redouble linux-arm64=artifacts/linux-arm64/redouble \
            darwin-x64=artifacts/darwin-x64/redouble darwin-arm64=artifacts/darwin-arm64/redouble
          cp artifacts/wheel-*/*.whl dist/
          (cd dist && sha256sum -- * > ../SHA256SUMS && mv ../SHA256SUMS .)
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
