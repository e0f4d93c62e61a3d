# Publishes the image for amd64 and arm64 when a tag such as v0.1.0 is pushed, and attaches the chart to a release.
# It needs the repository variables REGISTRY and IMAGE, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  IMAGE: ${{ vars.REGISTRY }}/${{ vars.IMAGE }}
jobs:
  image:
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-24.04}
        - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
    - uses: actions/checkout@v4
    - name: Check that the tag is the version of the crate and of the chart
      run: |
        grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
        grep -Fx "appVersion: \"${GITHUB_REF_NAME#v}\"" charts/database-operator/Chart.yaml
    - uses: docker/login-action@v3
      with:
        registry: ${{ vars.REGISTRY }}
        username: ${{ secrets.REGISTRY_USER }}
        password: ${{ secrets.REGISTRY_PASSWORD }}
    - name: Build and push
      run: |
        tag=$IMAGE:${GITHUB_REF_NAME#v}-${{ matrix.arch }}
        docker build --tag "$tag" .
        docker run --rm "$tag" --version
        docker push "$tag"
  publish:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v4
    - uses: docker/login-action@v3
      with:
        registry: ${{ vars.REGISTRY }}
        username: ${{ secrets.REGISTRY_USER }}
        password: ${{ secrets.REGISTRY_PASSWORD }}
    - name: Join the two images under one tag
      run: |
        tag=$IMAGE:${GITHUB_REF_NAME#v}
        docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
    - name: Attach the chart
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        sed -i "s|repository: database-operator|repository: $IMAGE|" charts/database-operator/values.yaml
        helm package charts/database-operator
        gh release create "$GITHUB_REF_NAME" --generate-notes database-operator-*.tgz
