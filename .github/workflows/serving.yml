name: serving

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  conformance:
    name: TF Serving, batching ${{ matrix.batching }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        batching: ["false", "true"]
    env:
      TF_SERVING_GRPC: 127.0.0.1:8500
      TF_SERVING_REST: 127.0.0.1:8501
      TF_SERVING_FOLDER: ${{ github.workspace }}/models/ctr
      TF_SERVING_BATCHING: ${{ matrix.batching }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install
        run: pip install ".[test]"
      - name: Publish two versions
        run: |
          python -c "import tfctr; tfctr.demo_log(20_000).to_parquet('log.parquet')"
          tfctr-train log.parquet --out "$TF_SERVING_FOLDER"
          tfctr-train log.parquet --seed 1 --force --out "$TF_SERVING_FOLDER"
      - name: Start TF Serving
        run: |
          docker build -f docker/serve.Dockerfile -t tfctr-serving .
          docker run -d --name serving --user "$(id -u)" \
            -p 127.0.0.1:8500:8500 -p 127.0.0.1:8501:8501 \
            -v "$TF_SERVING_FOLDER:/models/ctr:ro" tfctr-serving \
            --model_config_file=/config/canary.config \
            --allow_version_labels_for_unavailable_models \
            --monitoring_config_file=/config/monitoring.config \
            --enable_batching="$TF_SERVING_BATCHING" \
            --batching_parameters_file="${{ matrix.batching == 'true' && '/config/batching.config' || '' }}"
          timeout 120 sh -c 'until docker exec serving bash /usr/local/bin/healthcheck.sh; do sleep 1; done'
      - name: Run the conformance suite
        run: |
          pytest tests/serving/test_conformance.py -k tensorflow_serving
          curl --fail --silent --output /dev/null "http://$TF_SERVING_REST/monitoring/prometheus/metrics"
      - name: Show the server's log
        if: failure()
        run: docker logs serving

  compose:
    name: Train and serve with Compose
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: docker compose -f docker/compose.yaml up --wait serve
      - run: curl --fail-with-body -d @serving/requests/rows.json http://127.0.0.1:8501/v1/models/ctr:predict
