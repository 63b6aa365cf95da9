conda actionlint actionlint
target/conda/actionlint/bin/actionlint .github/workflows/*.yml
