<?php

// Usage: mysql_client.php statements|locks plain|tls

function connect(): mysqli
{
    $db = mysqli_init();
    $db->options(MYSQLI_OPT_LOCAL_INFILE, 1);
    $flags = MYSQLI_CLIENT_FOUND_ROWS;
    if ($_SERVER['argv'][2] === 'tls') {
        $db->ssl_set(null, null, getenv('CA'), null, null);
        $flags |= MYSQLI_CLIENT_SSL | MYSQLI_CLIENT_SSL_DONT_VERIFY_SERVER_CERT;
    }
    $user = getenv('DB_USERNAME') ?: 'root';
    $db->real_connect('127.0.0.1', $user, (string) getenv('DB_PASSWORD'), 'test', (int) getenv('PORT'), null, $flags);
    return $db;
}

function runAll(mysqli $db, string $sql): void
{
    $db->multi_query($sql);
    do {
        $db->store_result();
    } while ($db->next_result());
}

function assertValue(mysqli $db, string $sql, string $expected): void
{
    $actual = $db->query($sql)->fetch_row()[0];
    $actual === $expected || throw new Exception("$sql gave $actual, expected $expected");
}

function startBlockedQuery(mysqli $db, string $sql): void
{
    $db->query($sql, MYSQLI_ASYNC);
    while (!@unlink(getenv('CA') . '.blocked')) {
        usleep(1000);
    }
}

$db = connect();
runAll($db, "CREATE OR REPLACE TABLE accounts (id INT PRIMARY KEY, balance INT);
    INSERT INTO accounts VALUES (1, 100), (2, 0);
    CREATE OR REPLACE FUNCTION read_balance() RETURNS INT RETURN (SELECT MAX(balance) FROM accounts);
    CREATE OR REPLACE FUNCTION add_funds(amount INT) RETURNS INT
        BEGIN UPDATE accounts SET balance = balance + amount WHERE id = 1; RETURN read_balance(); END;
    CREATE OR REPLACE PROCEDURE build_report() SELECT REPEAT('x', 17000)");
$db->close();
$db = connect();

if ($argv[1] === 'statements') {
    $db->query('SELECT UNIX_TIMESTAMP(NOW(3))');
    $db->query('SELECT read_balance()');
    $db->query('SELECT add_funds(1)');
    $db->query('SET STATEMENT max_statement_time = 9 FOR UPDATE accounts SET balance = 100');
    assertValue($db, 'SELECT ROW_COUNT()', '2');
    $db->query('UPDATE accounts SET balance = 100');
    $db->query('UPDATE accounts SET balance = ASCII(1) WHERE id = 9');
    assertValue($db, 'SELECT ROW_COUNT()', '0');
    $db->query('SELECT SQL_CALC_FOUND_ROWS ASCII(id) FROM accounts LIMIT 1');
    assertValue($db, 'SELECT FOUND_ROWS()', '2');
    $db->query('SELECT read_balance() / 0');
    assertValue($db, 'SHOW WARNINGS', 'Warning');
    $db->query('DELETE FROM accounts WHERE id = 9 RETURNING id');
    $db->execute_query('INSERT INTO accounts VALUES (?, ?) RETURNING id', [3, -5]);
    runAll($db, 'CALL build_report()');
    runAll($db, 'SELECT 1; DELETE FROM accounts WHERE id = 3');

    $cursor = $db->prepare('SELECT id FROM accounts WHERE id > ?');
    $cursor->attr_set(MYSQLI_STMT_ATTR_CURSOR_TYPE, MYSQLI_CURSOR_TYPE_READ_ONLY);
    $cursor->execute([0]);
    $cursor->bind_result($id);
    $cursor->fetch() && $cursor->fetch() && $id === 2 && !$cursor->fetch() || throw new Exception('wrong cursor');
    $cursor->close();

    file_put_contents(getenv('CA') . '.csv', "5\t0\n6\t0\n");
    $db->query("LOAD DATA LOCAL INFILE '" . getenv('CA') . ".csv' INTO TABLE accounts");
    $db->query("SELECT REPEAT('x', 16777000), REPEAT('y', 1000)");
    $db->change_user('root', '', 'test');
    $db->query('START TRANSACTION');
    $db->query('UPDATE accounts SET balance = 7 WHERE id = 1');
    $db->query('COMMIT');
    $db->query("SELECT 'hunter2' AS password");
    $db->query('SELECT SYSDATE()');
} else {
    // A slow statement is not a lock wait.
    $db->query('SELECT BENCHMARK(200000, MD5(RAND()))');
    $holder = connect();
    runAll($holder, 'BEGIN; UPDATE accounts SET balance = 1 WHERE id = 1');
    startBlockedQuery($db, 'UPDATE accounts SET balance = 2 WHERE id = 1');
    $holder->query("SELECT GET_LOCK('name', 0)");
    $holder->query('COMMIT');
    $db->reap_async_query();
    startBlockedQuery($db, "SELECT GET_LOCK('name', 60)");
    $holder->close();
    $db->reap_async_query();

    $other = connect();
    runAll($db, 'BEGIN; UPDATE accounts SET balance = 3 WHERE id = 1');
    runAll($other, 'BEGIN; SELECT id FROM accounts WHERE id = 2 LOCK IN SHARE MODE');
    startBlockedQuery($db, 'SELECT id FROM accounts WHERE id = 2 FOR UPDATE');
    mysqli_report(MYSQLI_REPORT_OFF);
    $other->query('SELECT id FROM accounts WHERE id = 1 FOR UPDATE');
    $db->reap_async_query();
}
