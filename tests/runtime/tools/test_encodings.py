"""The file tools keep the way that a file was saved, or refuse and change nothing."""

import pytest

WESTERN = "// Posição do crédito: “5 €”\nn := 1\n"
SHORT = {"gbk": "订单状态已支付", "big5": "訂單狀態", "cp1250": "Łódź"}
OTHERS = {
    "gbk": "订单状态、已支付、等待发货",
    "cp1250": "Zamówienie zostało opłacone i czeka na wysyłkę",
    "cp1252": "Viel Spaß“, schön für Müller",
    "shift_jis": "テスト",
    "cp932": "注文の状態を表示",
    "big5": "讀取設定檔、如果檔案不存在就使用預設的設定。",
    "euc_kr": "주문 상태",
    "cp1251": "Заказ оплачен",
    "koi8_r": "Заказ оплачен и ожидает отправки",
    "cp1253": "Παραγγελία που έχει πληρωθεί",
    "cp1254": "Sipariş ödendi ve gönderilmeyi bekliyor, teşekkürler",
    "cp1255": "ההזמנה שולמה וממתינה למשלוח",
    "cp1256": "تم دفع الطلب وهو بانتظار الشحن",
    "cp874": "ชำระเงินแล้ว รอการจัดส่ง",
    "euc_jp": "注文は支払い済みです",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_reading_and_rewriting_changes_only_what_was_changed(call, work, encoding, end):
    saved = WESTERN.replace("\n", end)
    (work / "a").write_bytes(saved.encode(encoding))
    assert (await call("read_file", path="a")).text == saved
    for content in (saved, WESTERN):
        written = await call("write_file", path="a", content=content.replace("1", "2"))
        assert (work / "a").read_bytes() == saved.replace("1", "2").encode(encoding)
        assert written.file == (await call("read_file", path="a")).file


async def test_an_accented_line_far_into_a_file_is_found_and_edited(call, work):
    text = "plain\n" * 50_000 + WESTERN
    (work / "a").write_bytes(text.encode("cp1252"))
    assert (await call("grep", pattern="crédito")).text.startswith("a:50001:// Posição")
    await call("edit_file", path="a", old_str="crédito: “5 €”", new_str="débito: “6 €”")
    assert (work / "a").read_bytes().endswith("Posição do débito: “6 €”\nn := 1\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("data", "new", "reason"),
    [
        ("// Łódź\nn := 1\n".encode("cp1250"), "Łódź", "has no 'Ł'"),
        (WESTERN.encode("cp1252"), "已", "has no '已'"),
        ("订单状态已支付 1".encode() + b"\xff", "\ufffd", "destroy"),
    ],
)
async def test_text_that_would_damage_a_file_is_refused(call, work, data, new, reason):
    (work / "a").write_bytes(data)
    assert reason in (await call("edit_file", path="a", old_str="1", new_str=new)).text
    assert reason in (await call("write_file", path="a", content=new)).text
    assert (work / "a").read_bytes() == data


@pytest.mark.parametrize(("encoding", "words"), OTHERS.items())
async def test_text_in_a_legacy_encoding_is_read_and_edited(call, work, encoding, words):
    (work / "a").write_bytes(f"// {words}\nn := 1\n".encode(encoding))
    assert (await call("read_file", path="a")).text == f"// {words}\nn := 1\n"
    await call("edit_file", path="a", old_str=f"{words}\nn := 1", new_str=f"x\nn := '{words}'")
    assert (work / "a").read_bytes() == f"// x\nn := '{words}'\n".encode(encoding)


async def test_a_short_utf_8_file_with_a_stray_byte_is_still_utf_8(call, work):
    (work / "a").write_bytes("café menu\n".encode() + b"old \xa9 1999\n")
    await call("edit_file", path="a", old_str="café menu", new_str="thé")
    assert (work / "a").read_bytes() == "thé\n".encode() + b"old \xa9 1999\n"


@pytest.mark.parametrize(("encoding", "words"), [*OTHERS.items(), *SHORT.items()])
async def test_ascii_is_edited_in_any_encoding(call, work, encoding, words):
    (work / "a").write_bytes(f"// {words}\r\nn := 1\r\n".encode(encoding))
    await call("edit_file", path="a", old_str="n := 1", new_str="n := 2\nend")
    assert (work / "a").read_bytes() == f"// {words}\r\nn := 2\r\nend\r\n".encode(encoding)


async def test_an_edit_does_not_split_a_character(call, work):
    (work / "a").write_bytes(data := "// 注文表\n".encode("shift_jis"))  # the last byte is a \
    assert (await call("edit_file", path="a", old_str="\\", new_str="")).is_error
    assert (work / "a").read_bytes() == data


async def test_a_stray_byte_in_utf_8_outlasts_an_edit(call, work):
    (work / "a").write_bytes(b"\xff" + "订单状态已支付".encode())
    await call("edit_file", path="a", old_str="支付", new_str="发货")
    assert (work / "a").read_bytes() == b"\xff" + "订单状态已发货".encode()


async def test_a_new_or_binary_file_gets_the_text_as_given(call, work):
    (work / "binary").write_bytes(b"\0\xff\r\n")
    for path in ("new", "binary"):
        await call("write_file", path=path, content="é\r\nb\n")
        assert (work / path).read_bytes() == "é\r\nb\n".encode()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("café au lait", "cp1252"),
        ("Price: £5\n", "cp1252"),
        ("\x1b[31mERROR\x1b[0m é\n", "utf-8"),
        ("MZ,Mozambique\n", "utf-8"),
        ("a short note\n", "utf-16-le"),
        ("x = compute(y)\n" * 500 + "# 订单状态已支付\n", "gbk"),
    ],
    ids=["accent", "pound", "colours", "like a program", "no mark", "one comment"],
)
async def test_a_file_with_few_clues_is_read_correctly(call, work, text, encoding):
    (work / "a").write_bytes(text.encode(encoding))
    assert (await call("read_file", path="a")).text == text


async def test_a_folder_that_is_only_named_like_a_part_of_the_store_can_be_read(call, work):
    for folder in ("product-owners", "product-recall"):
        (work / folder).mkdir()
        (work / folder / "list").write_text("Ada")
        assert (await call("read_file", path=f"{folder}/list")).text == "Ada"
