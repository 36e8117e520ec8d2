# A tag such as v0.1.0 builds a command and a wheel for each system, tries both, and drafts a release with them.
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
        include:
          - { os: ubuntu-22.04, name: linux-x86_64 }
          - { os: ubuntu-22.04-arm, name: linux-aarch64 }
          - { os: macos-latest, name: macos-aarch64 }
          - { os: windows-latest, name: windows-x86_64 }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup update stable
      - name: Build the command
        env:
          NAME: xlake-${{ matrix.name }}
        run: |
          cargo install --locked --no-track --path . --root "$NAME" --target-dir target/command
          "$NAME/bin/xlake" ingest samples/jax-multihost --lake "$RUNNER_TEMP/lake"
          mkdir -p dist "$NAME/share/man/man1" "$NAME/share/completions"
          "$NAME/bin/xlake" man > "$NAME/share/man/man1/xlake.1"
          for shell in bash zsh fish powershell; do
            "$NAME/bin/xlake" completions "$shell" > "$NAME/share/completions/xlake.$shell"
          done
          cp LICENSE "$NAME"
          tar -czf "dist/$NAME.tar.gz" "$NAME"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --strip --out dist
          manylinux: "2_28"
      - name: Try the wheel
        run: |
          python -m pip install dist/*.whl
          xlake verify --lake "$RUNNER_TEMP/lake"
          python -c 'import xlake; assert len(xlake.read("samples/jax-multihost")["hosts"]) == 4'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
