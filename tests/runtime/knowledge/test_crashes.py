"""A writer that is killed leaves no half-written object."""

import multiprocessing
import random
import time

from support.knowledge import HashingEmbedder
from toolveto_knowledge import Draft, KnowledgeBase, Link

KILLS = 12


def version(number):
    """An object of which every piece tells the version, even the counts of its parts and links."""
    word = f"v{number}"
    return Draft(
        id="it",
        title=word,
        parts=[f"{word} part{at}\n" for at in range(20 + number % 5)],
        fields={"tags": [word]},
        links=[Link(label=f"{word}-{at}", target="anchor") for at in range(1 + number % 3)],
    )


def write_forever(kb, first, started):
    for number in range(first, first + 1000):
        kb.put_many([version(number)])
        started.send(None)


def test_a_writer_killed_at_random_leaves_one_whole_version(url):
    chance, processes = random.Random(0), multiprocessing.get_context("fork")
    with KnowledgeBase(url, embedder=HashingEmbedder(width=8)) as kb:
        kb.put(id="anchor", text="anchor")
        for kill in range(KILLS):
            progress, started = processes.Pipe(duplex=False)
            writer = processes.Process(target=write_forever, args=(kb, kill * 1000, started))
            writer.start()
            assert progress.poll(60)
            time.sleep(chance.uniform(0, 0.05))
            writer.kill()
            writer.join()

            word = kb.get("it").title
            number = int(word[1:])
            whole = version(number)
            assert number >= kill * 1000
            assert [each.text for each in kb.parts("it")] == whole.parts
            assert [each.label for each in kb.find_links()] == [e.label for e in whole.links]
            assert [each.id for each in kb.find_objects(where={"tags": word})] == ["it"]
            assert not kb.search(f"v{number - 1} v{number + 1}", lexical=True)
            last = whole.parts[-1]
            assert kb.search(last, lexical=True)[0].part.text == last
            by_vector = kb.search("unknown")
            assert (len(by_vector), by_vector.notices) == (2, ())
