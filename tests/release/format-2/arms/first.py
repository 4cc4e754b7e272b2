def choose(live, size, seed, deaths, draws):
    return live[:size]
