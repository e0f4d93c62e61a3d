# Runs the cluster tests on kind, with the whole Dockerfile and the Docker Official database images.
name: stock images
on:
  push:
    branches: [main]
  schedule:
  - cron: "0 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
    - uses: actions/checkout@v4
    - name: Install Rust
      run: rustup default 1.95
    - uses: helm/kind-action@v1
      with:
        cluster_name: kind
        node_image: kindest/node:v1.34.0
    - name: Install the operator
      run: |
        docker build --tag database-operator:test .
        kind load docker-image database-operator:test
        helm install database-operator charts/database-operator --wait \
          --namespace database-operator --create-namespace --set image.tag=test
    - name: Run the tests
      run: TEST_KUBECONFIG=$HOME/.kube/config tests/run cluster
