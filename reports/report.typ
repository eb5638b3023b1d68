// The one template for every setting. Everything in `report` is data: no string is ever read as markup.
#let report = json(bytes(sys.inputs.report))
#let text-width = 17.5cm

#set document(title: "latentbench: " + report.subtitle)
#set page(paper: "a4", margin: (x: 1.75cm, y: 1.8cm), numbering: "1 / 1")
#set text(font: "Libertinus Serif", size: 10.5pt, ligatures: false, hyphenate: false)
#show heading.where(level: 1): set heading(numbering: "1")
#show regex("--[a-z-]+|\\b[a-z]{1,12}(-[a-z]{1,12}){1,2}\\b"): box // a flag or a name such as recon-only stays on one line
#show heading: set block(above: 1.3em, below: 0.8em)
#show heading.where(level: 2): set text(size: 11pt)

#let note(words) = if words != "" { text(size: 9pt, fill: luma(70), words) }

// In a crowded table an interval goes on a line of its own.
#let stacked(words) = {
  let matched = words.match(regex("^([-+.,e0-9]+) (\\([^()]*\\))$"))
  if matched == none { words } else { matched.captures.join("\n") }
}

#let with-code(words) = for (index, piece) in words.split("`").enumerate() {
  if calc.odd(index) { raw(piece) } else { piece }
}

#let ruled(header, split-count, rows) = {
  let characters = range(header.len()).map(column => calc.max(8, ..rows.map(row => row.at(column).len()))).sum()
  text(size: if header.len() > 7 or characters * split-count > 115 { 7.5pt } else { 8.5pt }, table(
    columns: header.len(),
    stroke: (x, y) => (bottom: if y == 0 { 0.6pt } else { 0.3pt + luma(210) }),
    inset: (x: 4pt, y: 3.2pt),
    table.header(..header.map(strong)),
    ..rows.flatten().map(if characters > 122 { stacked } else { str }).map(table.cell.with(breakable: false)),
  ))
}

#let side-by-side(items, count, draw) = grid(
  columns: (1fr,) * count,
  column-gutter: 1.2em,
  ..items.chunks(calc.max(1, calc.ceil(items.len() / count))).map(draw),
)

#let draw(part) = if part.kind == "heading" {
  heading(level: 2, part.text)
} else if part.kind == "code" {
  block(fill: luma(245), inset: 6pt, width: 100%, raw(part.text))
} else if part.kind == "figure" {
  block(breakable: false, below: 1.3em, context {
    let drawn = image.with("/figures/" + part.name + ".pdf")
    // A figure leaves space on its page for a heading and a caption.
    align(center, if measure(drawn(width: text-width)).height > 21cm { drawn(height: 21cm) } else {
      drawn(width: text-width)
    })
    v(-0.7em)
    note(part.caption)
  })
} else if part.kind == "table" {
  block(breakable: part.rows.len() > 14 * part.split_count, below: 1.3em, {
    if part.caption != "" { block(sticky: true, below: 0.6em, note(part.caption)) }
    side-by-side(part.rows, part.split_count, ruled.with(part.header, part.split_count))
  })
} else if part.kind == "terms" {
  set text(size: 8.5pt)
  set par(hanging-indent: 1em, leading: 0.4em, spacing: 0.62em)
  block(stroke: (top: 0.4pt + luma(150)), inset: (top: 6pt), side-by-side(part.entries, 2, entries => {
    for (term, meaning) in entries { par[#strong(term)#h(0.5em)#meaning] }
  }))
} else if part.kind == "note" {
  par(note(part.text))
} else if part.kind == "advice" {
  block(above: 0.7em, inset: (left: 1.5em), with-code(part.text))
} else {
  let words = par(if part.lead != "" { strong(part.lead) + " " } + part.text)
  if part.kind == "opening" { block(sticky: true, breakable: false, words) } else { words }
}

// Shrinks its content until it fits the page. What would get too small to read runs on instead.
#let one-page(body) = layout(region => {
  let widened(factor) = block(width: region.width / factor, body)
  let factors = range(100, 69, step: -3).map(percent => percent / 100)
  let factor = factors.find(factor => measure(widened(factor)).height * factor < region.height)
  if factor == none { body } else { scale(factor * 100%, origin: top + left, reflow: true, widened(factor)) }
})

#let title = [
  #text(size: 17pt, weight: "bold", report.title) \
  #text(size: 12pt, fill: luma(70), "latentbench · " + report.subtitle)
]

#for (index, section) in report.sections.enumerate() {
  let opening = if index == 0 { title } + heading(section.title)
  let blocks = section.blocks
  if blocks.len() > 0 and blocks.first().kind == "page" {
    one-page(opening + blocks.remove(0).blocks.map(draw).join())
    pagebreak(weak: true)
  } else { opening }
  for part in blocks { draw(part) }
}
