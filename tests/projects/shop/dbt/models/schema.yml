version: 2
models:
  - name: city_sales
    columns:
      - name: city
        data_tests: [unique]
