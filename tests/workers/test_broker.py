from concurrent.futures import ThreadPoolExecutor

from workers.broker import celery_app
from workers.settings import Settings


def test_the_folder_broker_delivers_each_message_once_to_racing_readers(tmp_path):
    app = celery_app(Settings(data_dir=tmp_path))

    def write(numbers):
        with app.connection() as connection:
            for number in numbers:
                connection.default_channel.basic_publish(connection.default_channel.prepare_message(number), "", "q")

    def read():
        received = []
        with app.connection() as connection:
            while True:
                finished = all(writer.done() for writer in writers)
                if message := connection.default_channel.basic_get("q", no_ack=True):
                    received.append(int(message.body))
                elif finished:
                    return received

    with ThreadPoolExecutor(5) as pool:
        writers = [pool.submit(write, map(str, range(start, 400, 2))) for start in (0, 1)]
        readers = [pool.submit(read) for _ in range(3)]
    assert sorted(number for reader in readers for number in reader.result()) == list(range(400))
