# Copy to .github/workflows/model.yml. It needs the variables AIRFLOW_URL and MODELYARD_PACKAGE (what pip
# installs Modelyard from), and the secrets AIRFLOW_USERNAME and AIRFLOW_PASSWORD.
# The baseline is a name made by `modelyard promote ID --as production`. Until there is one, drop that line.
name: Model

on:
  pull_request:
    paths: [submission.json]

permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install "$PACKAGE"
        env:
          PACKAGE: ${{ vars.MODELYARD_PACKAGE }}

      - name: Submit, wait and judge
        run: >-
          modelyard submit submission.json --wait
          --idempotency-key "$KEY"
          --min-throughput 1.5 --min-family-friendly 0.9
          --max-regression 10% --baseline production
          --summary summary.md
        env:
          # A rerun or a push follows the submission that exists, unless the file or the weights have changed.
          KEY: ${{ github.repository }}/${{ github.event.number }}/${{ hashFiles('submission.json') }}
          MODELYARD_AIRFLOW_URL: ${{ vars.AIRFLOW_URL }}
          MODELYARD_AIRFLOW_USERNAME: ${{ secrets.AIRFLOW_USERNAME }}
          MODELYARD_AIRFLOW_PASSWORD: ${{ secrets.AIRFLOW_PASSWORD }}

      - name: Report on the pull request
        if: ${{ !cancelled() }}
        run: |
          [ -s summary.md ] || exit 0
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file summary.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
