"""FUM equation by equation, one user at a time, with nothing shared, cached or factored."""

import torch


def att(pool, x):
    return (torch.tanh(x @ pool.hidden.weight.T + pool.hidden.bias) @ pool.logit.weight[0]).softmax(
        0
    ) @ x


def heads_of(x, heads):
    return x.chunk(heads, 1)


def attention(q, k, v, heads, allowed=None):
    outputs = []
    for qh, kh, vh in zip(*(heads_of(x, heads) for x in (q, k, v)), strict=True):
        logits = qh @ kh.T / qh.shape[1] ** 0.5
        if allowed is not None:
            logits = logits.masked_fill(~allowed, -torch.inf)
        outputs.append(logits.softmax(1) @ vh)
    return torch.cat(outputs, 1)


def self_attention_pool(layer, x):
    return att(layer.pool, attention(*(x @ layer.qkv.weight.T).chunk(3, 1), layer.heads))


def texts(model, article):
    """(genre, word embeddings) for each genre that the article has."""
    for genre, ids in enumerate(article.split(model.shape.lengths)):
        table = model.words.weight.chunk(model.words.tables)[genre % model.words.tables]
        if (ids > 0).any():
            yield genre, table[ids[ids > 0]]


def news_vector(model, article):
    vectors = [self_attention_pool(model.news.texts[g], x) for g, x in texts(model, article)]
    if not vectors:
        return torch.zeros(model.width)
    return att(model.news.genre_pool, torch.stack(vectors))


def fastformer(layer, q, k, v, lengths):
    outputs = []
    for h, (qh, kh, vh) in enumerate(
        zip(*(heads_of(x, layer.config.heads) for x in (q, k, v)), strict=True)
    ):
        scale = qh.shape[1] ** -0.5
        query = (qh @ layer.query_logit[h] * scale).softmax(0) @ qh
        key = (query * kh @ layer.key_logit[h] * scale).softmax(0) @ (query * kh)
        outputs.append((key * vh) @ layer.out[h] + qh)
    return torch.cat(outputs, 1)


def longformer(layer, q, k, v, lengths):
    index = torch.arange(len(q))
    is_global = torch.isin(index, torch.tensor([0, *lengths[:-1]]).cumsum(0))
    near = (index[:, None] - index).abs() <= layer.config.window
    return attention(q, k, v, layer.config.heads, near | is_global | is_global[:, None])


def poolingformer(layer, q, k, v, lengths):
    heads, window, index = layer.config.heads, layer.config.window, torch.arange(len(q))
    first = attention(q, k, v, heads, (index[:, None] - index).abs() <= window)
    q, k, v = (first @ layer.second_qkv.weight.T).chunk(3, 1)
    k, v = (torch.stack([group.mean(0) for group in x.split(4)]) for x in (k, v))
    allowed = (index[:, None] // 4 - torch.arange(len(k))).abs() <= window
    return first + attention(q, k, v, heads, allowed)


LAYERS = {"fastformer": fastformer, "longformer": longformer, "poolingformer": poolingformer}


def user_vector(model, articles):
    articles = [article for article in articles if (article > 0).any()]
    if not articles:
        return torch.zeros(model.width)
    fine = model.fine
    embedded = [
        torch.stack(
            [
                torch.cat([word, fine.genres.weight[genre], fine.positions.weight[position]])
                for genre, words in texts(model, article)
                for position, word in enumerate(words)
            ]
        )
        for article in articles
    ]
    lengths = [len(tokens) for tokens in embedded]
    q, k, v = (torch.cat(embedded) @ fine.qkv.weight.T).chunk(3, 1)
    mixed = LAYERS[model.config.fine](fine, q, k, v, lengths)
    u_f = att(fine.news_pool, torch.stack([att(fine.token_pool, g) for g in mixed.split(lengths)]))
    u_c = self_attention_pool(model.coarse, torch.stack([news_vector(model, a) for a in articles]))
    return u_f + u_c


def bpr_loss(model, tokens, history, clicked, skipped):
    user = user_vector(model, [tokens[i] for i in history if i >= 0])
    margins = [
        user @ news_vector(model, tokens[clicked]) - user @ news_vector(model, tokens[i])
        for i in skipped
        if i >= 0
    ]
    return -torch.stack(margins).sigmoid().log().mean()
