SELECT count(*), sum(total) FROM orders WHERE shop = '{{ params.shop }}' AND day = '{{ ds }}'
