// Colour for commands and SQL. It only splits the text: the parts always add up to all of it.

const SQL_WORDS = `add all alter and as asc begin between by cascade case column commit create
  cross database default delete desc distinct drop else end exists false from full grant group
  having in index inner insert interval into is join left like limit merge not null offset on or
  order outer returning revoke right rollback select set table then to true truncate union update
  using values view when where with`.split(/\s+/);

const GRAMMARS = {
  shell: {
    plain: /\\[^]/,
    comment: /(?<=^|\s)#(?:(?!\r\n)[^\n])*/,
    string: /'[^']*'?|"(?:\\[^]|[^"\\])*"?/,
    operator: /\$\(|[|&;<>()`]+/,
    variable: /\$\{?\w+\}?/,
    flag: /(?<=\s)--?[\w-]+/,
    keyword: /(?<=(?:^|[|&;(`\n]|\bsudo ) {0,8})[\w./~-]+/,
  },
  sql: {
    comment: /--(?:(?!\r\n)[^\n])*|\/\*[^]*?(?:\*\/|$)/,
    string: /'[^']*'?/,
    plain: /"[^"]*"?/,
    keyword: new RegExp(`\\b(?:${SQL_WORDS.join("|")})\\b`),
    variable: /\b\d+(?:\.\d+)?\b/,
    operator: /[;=<>!*]+/,
  },
};

// Past this, colour would cost more elements than a browser draws promptly.
const LONGEST = 50_000;

export function languageOf(name, text) {
  if (/(^|[._])(command|cmd|script|shell)$/i.test(name)) return "shell";
  const looksLikeSql = /^\s*(select|insert|update|delete|with|create|drop|alter|truncate|grant)\s/i;
  if (/(^|[._])sql$/i.test(name)) return "sql";
  return /(query|statement)$/i.test(name) && looksLikeSql.test(text) ? "sql" : null;
}

/** A list of [kind, text]. */
export function tokens(text, language) {
  if (text.length > LONGEST) return [["plain", text]];
  const kinds = Object.entries(GRAMMARS[language]);
  const pattern = new RegExp(kinds.map(([, each]) => `(${each.source})`).join("|"), "giu");
  const found = [];
  let end = 0;
  for (const match of text.matchAll(pattern)) {
    const [kind] = kinds[match.slice(1).findIndex((group) => group !== undefined)];
    found.push(["plain", text.slice(end, match.index)], [kind, match[0]]);
    end = match.index + match[0].length;
  }
  return [...found, ["plain", text.slice(end)]];
}
