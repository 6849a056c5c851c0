select city, sum(amount) as amount
from {{ ref('orders') }}
where day = '{{ var("day", "2024-02-29") }}'
group by city
