# A project as people write one for plain Compose.
services:
  web:
    image: localhost/shop-web
    container_name: shop-web
    restart: unless-stopped
    depends_on:
      database:
        condition: service_started
    entrypoint: []
    command:
      - sh
      - -c
      - |
        while sleep 1; do
          mariadb -h "$$DB_HOST" -P "$$DB_PORT" -u shop shop -e 'INSERT INTO visits VALUES ()' && echo visited
        done
    environment:
      - DB_HOST=database
      - DB_PORT=3306
      - MYSQL_PWD=${SHOP_PASSWORD}
    stop_signal: SIGKILL
    volumes:
      - uploads:/uploads

  database:
    image: mariadb:11.8
    restart: always
    command: --max-connections=77
    environment:
      MYSQL_ROOT_PASSWORD: "root: #1"
      MYSQL_DATABASE: shop
      MYSQL_USER: shop
      MYSQL_PASSWORD: ${SHOP_PASSWORD}
    ports:
      - 127.0.0.1:3306:3306
    healthcheck:
      test: [CMD, "true"]
    volumes:
      - dbdata:/var/lib/mysql
      - ./my.cnf:/etc/mysql/conf.d/my.cnf
      - ./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro

volumes:
  dbdata:
  uploads:
